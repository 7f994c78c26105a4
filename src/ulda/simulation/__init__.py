"""Stage 1: from sentences to ways of making source images look like the target conditions."""
