name: shop
config:
  CURRENCY: EUR
  COUNTRY: NO
annotations:
  team: checkout
