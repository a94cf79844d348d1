"""The CPU kernels of the int8 path.

Rounding to eight bits turns a difference in the last bit into one in the second digit, within a
few layers. So every kernel here gives a row the same bits whatever else is in its batch, which
torch's own products and attention do not.

No tensor is made in torch's default dtype. That is one setting for all threads, and transformers
changes it while it loads another model.
"""
