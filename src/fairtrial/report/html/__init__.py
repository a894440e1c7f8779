"""The report as one offline page.

page        renders the templates, and holds the rules that keep users' text inert
templates/  one for each panel, with the page's style and its one script
drawing     shapes and scales
charts      lays out each chart as shapes
formats     words and figures that only the page needs
"""
