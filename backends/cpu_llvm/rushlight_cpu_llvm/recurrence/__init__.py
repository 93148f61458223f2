"""A recurrent layer's whole sequence in one launch, where its steps are too small to share out.

Sequences never meet, so each thread takes some of the batch through all the ``steps``, with a
packed weight of its own and no waiting. ``cells`` has the arithmetic, and ``planning`` the choice.
"""

from rushlight_cpu_llvm.recurrence.planning import plan_backward, plan_forward

__all__ = ["plan_backward", "plan_forward"]
