# The paper's joint recipe for VOC 2007, which is what every setting defaults to.
preset: none
train:
  steps: 70000
