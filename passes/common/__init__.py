"""The recognisers and builders that passes share."""
