- id: larder-check
  name: larder check
  description: Prove that every image that the repository would deploy pulls
  language: golang
  entry: larder check
  # One changed file can change what an overlay or a chart elsewhere renders, so the whole repository is read.
  args: [.]
  pass_filenames: false
  files: (?i)\.(ya?ml|json|tpl|txt|list|csv|env)$
