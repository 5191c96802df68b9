"""The round loop and the site's handler. Nothing here knows a task or a transport."""
