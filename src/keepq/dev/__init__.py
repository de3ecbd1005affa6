"""What `keepq dev` adds to a server: reloads on a save, and the developer's terminal."""
