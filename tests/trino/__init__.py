"""On a real coordinator and a separate worker. Each statement takes a good part of a second, so tests do much at once."""
