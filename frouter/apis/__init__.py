"""The APIs that clients speak: reading a turn, writing an answer, amending what is forwarded."""
