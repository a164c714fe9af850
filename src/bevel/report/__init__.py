"""Plans and profiles: working them out, and showing them as text, JSON, traces and pages."""
