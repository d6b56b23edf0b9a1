"""All that Pacebot asks of GitHub, GitHub Enterprise or Gitea, and what it puts there."""
