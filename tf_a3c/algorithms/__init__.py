"""The algorithms. Each is one file with the same three names.

step(worker)                    one pass of its outer loop
gradient(local, target, batch)  its loss under a GradientTape; compiled once
blank_batch(networks)           the shapes of `batch`
"""
