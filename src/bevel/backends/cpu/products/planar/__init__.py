"""Convolution with vectors along the rows of an image that keeps each channel apart.

It fills its vectors however few channels a group has, in any rank.
"""
