"""A user's file, whatever it is: picks its reader from `formats`, and has `checking` look at what that read."""
