"""The web console: static pages that call the API, and the sign-in that they need."""
