"""Matrix products: three ways to multiply, and the candidates built on them."""
