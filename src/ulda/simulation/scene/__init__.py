"""The selection by CLIP of the renderer's conditions for a sentence."""
