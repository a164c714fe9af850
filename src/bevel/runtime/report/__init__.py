"""Plans and profiles for people and programs to read: text, JSON, traces, pages and colours."""
