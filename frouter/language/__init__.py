"""How people say things, shared by phrases, the matcher, the guard and confirmation."""
