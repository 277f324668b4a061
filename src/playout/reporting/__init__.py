"""What people look at: pictures, replays and the report."""
