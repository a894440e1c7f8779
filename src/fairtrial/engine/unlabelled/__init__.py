"""A proof on unlabelled inputs, where equal outputs tie and only the others are labelled.

pairs      gives each pair of runs its id, its order of sides, and its qualities
phase      runs both arms and the judge, and pauses when people have enough to label
inputs     chooses the inputs that a command works with, and says what the claim weights
ties       compares outputs, and checks on labelled runs that ties are safe
labelling  shows people the pairs blind, and journals their answers
agreement  sets people's answers against a judge's
outlook    estimates the inputs, labels and dollars that such a proof takes
"""
