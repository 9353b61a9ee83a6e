"""Results as people read them: text, HTML, exported tables and figures."""
