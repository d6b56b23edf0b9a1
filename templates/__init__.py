"""Every comment and page that Pacebot writes, as jinja2 templates."""
