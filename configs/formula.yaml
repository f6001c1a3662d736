# Finds the sparse polynomial formula of a table; add data.path=FILE data.target=COLUMN
find: true
steps: 1
data: {task: regression, validation: 0}
model:
  - {type: polynomial, degree: 4, support: 3, normalize: false, penalty: null}
