"""The command line. Its modules import the library inside their commands, so that help is instant."""
