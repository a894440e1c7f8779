"""What `interception` installs: one module for each library that it patches."""
