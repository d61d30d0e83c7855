# Reads what gather.sh wrote, and then copies a template. A line @NAME@ of that becomes what the writer's
# function fill(NAME) prints. For command c of `commands`, and its option o of options[c], it gives:
#   command[c], summary[c], usage[c], details[c]
#   operands[c]    "file", "program" or ""
#   long[c, o], letter[c, o], value[c, o], help[c, o]
#   setting[c, o]  true for the options that commands share
#   choices[c, o]  the words that the value may be, separated by spaces
#   is_path[c, o]

BEGIN { PATH_WORD = "PICTURE|MODEL|OUT|FILE|PATH|FOLDER" }

function fail(reason) {
    print "read.awk: " reason | "cat >&2"
    exit 1
}

# Portable where gsub is not: awks differ on backslashes in a replacement.
function replace(text, old, new,    done, at) {
    while ((at = index(text, old)) > 0) {
        done = done substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return done text
}

function single_quoted(text) {
    return "'" replace(text, "'", "'\\''") "'"
}

# "a|b" lists its choices. A NAME or a LIST has them at the start of its help: "a (remark), b or c, prose".
function choices_of(name, text,    count, parts, i, words) {
    if (index(name, "|"))
        return replace(name, "|", " ")
    if (name != "NAME" && name != "LIST")
        return ""
    sub(/^[^:]*: /, "", text)
    gsub(/ \([^)]*\)/, "", text)
    count = split(text, parts, /,? or |[,;] /)
    for (i = 1; i <= count && parts[i] ~ /^[a-z][a-z0-9-]*$/; i++)
        words = words (i > 1 ? " " : "") parts[i]
    return i > 2 ? words : ""
}

function operands_of(text) {
    gsub(/--?[a-z][-a-z]* [A-Z]+/, "", text)
    return text ~ /PROGRAM/ ? "program" : text ~ "(" PATH_WORD ")" && text !~ /hf:/ ? "file" : ""
}

# "  -m, --model MODEL   help", or "      --json    help": the value follows the name after one space.
function read_option(c, line,    o) {
    o = ++options[c]
    letter[c, o] = line ~ /^  -/ ? substr(line, 4, 1) : ""
    line = substr(line, 9)
    match(line, /^[^ ]+/)
    long[c, o] = substr(line, 1, RLENGTH)
    line = substr(line, RLENGTH + 1)
    value[c, o] = "" # gawk 5.2 turns an unset element into a number once a function has seen it
    if (match(line, /^ [^ ]+/)) {
        value[c, o] = substr(line, 2, RLENGTH - 1)
        line = substr(line, RLENGTH + 1)
    }
    sub(/^ +/, "", line)
    help[c, o] = line
    setting[c, o] = part == "Settings"
    choices[c, o] = choices_of(value[c, o], line)
    is_path[c, o] = value[c, o] ~ PATH_WORD
}

function read_command_line(c, line) {
    if (part == "" && sub(/^usage: /, "", line)) {
        usage[c] = line
        operands[c] = operands_of(line)
    } else if (match(line, /^(Options|Settings)/) && line ~ /:$/)
        part = substr(line, 1, RLENGTH)
    else if (part != "" && line ~ /^  (-[a-zA-Z0-9], |    )--[a-z]/)
        read_option(c, line)
    else if (part != "" && line != "")
        fail("not an option of " command[c] ": " line)
    else if (line != "")
        details[c] = details[c] (details[c] == "" ? "" : "\n") line
}

FNR != NR {
    if (!commands || current != commands)
        fail("the help does not list its commands as it did")
    gsub(/@VERSION@/, version)
    if ($0 ~ /^@[A-Z]+@$/)
        fill(substr($0, 2, length($0) - 2))
    else
        print
    next
}
/^== / { current++; part = ""; next }
current { read_command_line(current, $0); next }
/^Commands:$/ { listing = 1; next }
/^$/ { listing = 0 }
listing {
    command[++commands] = $1
    sub(/^ +[^ ]+ +/, "")
    summary[commands] = $0
}
