"""The compiler's own form of a model: values, and the few primitives that compute them."""
