from crosswire.kernels.recipe import Recipe, Stage, group_size

__all__ = ["Recipe", "Stage", "group_size"]
