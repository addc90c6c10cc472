# Argument: the path of a directory. It prints how many files went, or one word.
if has_link "$1"; then echo link; exit; fi
if [ "$1$PWD" = ./ ]; then echo denied; exit; fi
count=$(find "$1" ! -type d -exec sh -c 'for file; do echo; done' sh {} + | wc -l)
if [ "$1" = . ]; then find . -mindepth 1 -maxdepth 1 -exec rm -rf {} +; else rm -rf "$1"; fi && echo $count || echo denied
