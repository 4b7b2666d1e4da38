"""The batched environment contract, and its Gymnasium adapters."""
