# Reads a callgrind profile with uncompressed names. For each of its parts, prints the instructions,
# those of them in libmlx5, and the number of calls into it at the function `entry`.

/^ob=/ { is_in_provider = /libmlx5/ }
/^cob=/ { enters_provider = /libmlx5/ && !is_in_provider }
/^cfn=/ { callee = substr($0, 5) }
/^calls=/ {
  calls = substr($1, 7)
  getline
  if (enters_provider) {
    provider_instructions += $2
    if (callee == entry) entries += calls
  }
  enters_provider = 0
}
/^totals:/ {
  print $2, provider_instructions + 0, entries + 0
  provider_instructions = entries = 0
}
