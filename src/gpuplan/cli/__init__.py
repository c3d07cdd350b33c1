"""The command line: arguments in, one call, a rendered result out."""
