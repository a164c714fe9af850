"""Making quantized graphs integer.

A convolution or matrix product between DequantizeLinears becomes ConvInteger or MatMulInteger.
All scaling is then spelled as element-wise arithmetic, which joins the chains around it. So a
product requantizes in its epilogue, and a quantized Add is one pass over bytes. Pools work on
the integers, and activations are tables.
"""
