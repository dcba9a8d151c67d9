"""On a real coordinator and a separate worker. Statements are slow there, so each test does much at once."""
