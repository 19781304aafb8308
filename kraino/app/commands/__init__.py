"""The commands, by topic. Each imports only what it needs, so that help is instant."""
