package kernelname

import (
	"strconv"
	"strings"
)

// node is a kernel, or one of its template arguments. A lambda is known by the function that it is written in.
type node struct {
	scopes []string
	name   string
	kind   kind
	// args joins the template arguments of every part of the qualified name.
	args []node
	// lambda is the innermost lambda's number in its function, from one, and params is its parameters.
	lambda int
	params []node
}

type kind uint8

const (
	named kind = iota
	dataType
	literal
)

// maxDepth bounds the nesting that is parsed. What lies deeper is skipped.
const maxDepth = 32

// parser reads C++ declarations as the GNU and LLVM demanglers print them. Text that is cut off is read up to the cut.
type parser struct {
	rest  string
	depth int
}

// parse reads a function's declaration, and reports whether the text is one.
func parse(text string) (node, bool) {
	if !strings.ContainsAny(text, "<(") && !strings.Contains(text, "::") {
		return node{}, false
	}
	p := parser{rest: strings.TrimSuffix(text, " [clone .kd]")}
	kernel := p.path()
	// A return type comes first. Kernels return void, though some compute it.
	if p.eat(" ") && (kernel.name == "void" || len(kernel.scopes) > 0 || len(kernel.args) > 0) {
		kernel = p.path()
	}
	return kernel, kernel.name != "" && p.rest == ""
}

func (p *parser) eat(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) word() string {
	end := 0
	for end < len(p.rest) && isWordByte(p.rest[end]) {
		end++
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c == '.' || c == '-' || c >= 0x80 || isDigit(c) || isLower(c) || isUpper(c)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }

// path reads a qualified name, such as a::f<int>(long)::{lambda(float)#1}.
func (p *parser) path() node {
	var n node
	for {
		switch {
		case p.eat("(anonymous namespace)"), p.eat("operator()"):
		case p.eat("{lambda("):
			n.params = p.list(')')
			p.eat("#")
			n.lambda, _ = strconv.Atoi(p.word())
			p.eat("}")
		case p.eat("'lambda"):
			// LLVM leaves the first lambda without a number, and counts the rest from zero.
			n.lambda = 1
			if number, err := strconv.Atoi(p.word()); err == nil {
				n.lambda = number + 2
			}
			p.eat("'(")
			n.params = p.list(')')
		default:
			word := p.word()
			if word == "" {
				return n
			}
			if n.name != "" {
				n.scopes = append(n.scopes, n.name)
			}
			n.name = word
		}
		if p.eat("[abi:") {
			_, p.rest, _ = strings.Cut(p.rest, "]")
		}
		if p.eat("<") {
			n.args = append(n.args, p.list('>')...)
		}
		if p.eat("(") {
			p.skip()
			p.eat(" const")
		}
		if !p.eat("::") {
			return n
		}
	}
}

// list reads arguments up to the bracket that closes them.
func (p *parser) list(closer byte) []node {
	if p.depth == maxDepth {
		p.skip()
		return nil
	}
	p.depth++
	var items []node
	for p.rest != "" {
		if item := p.argument(closer); item.name != "" {
			items = append(items, item)
		}
		if !p.eat(",") {
			p.eat(string(closer))
			break
		}
	}
	p.depth--
	return items
}

// argument reads a type or a value. Of several names in a row the last counts, which drops casts and return types.
// Qualifiers and punctuation are dropped too.
func (p *parser) argument(closer byte) node {
	var last node
	for p.rest != "" && p.rest[0] != ',' && p.rest[0] != closer {
		before := len(p.rest)
		switch n := p.path(); {
		case n.name == "const" || n.name == "volatile" || n.name == "restrict":
		case (last.name == "unsigned" || last.name == "unsigned long") && n.name != "":
			last.name += " " + n.name
		case n.name != "":
			last = n
		case len(p.rest) < before:
		case p.eat("("):
			if inner := p.list(')'); len(inner) > 0 && last.name == "" {
				last = inner[0]
			}
		default:
			p.rest = p.rest[1:]
		}
	}
	if len(last.args) == 0 && last.lambda == 0 {
		return leaf(last.name)
	}
	return last
}

// skip passes the bracket that closes the one just read.
func (p *parser) skip() {
	open := 1
	for i := range len(p.rest) {
		switch p.rest[i] {
		case '(', '<':
			open++
		case ')', '>':
			if open--; open == 0 {
				p.rest = p.rest[i+1:]
				return
			}
		}
	}
	p.rest = ""
}

// leaf is the node for a template argument that is one word.
func leaf(word string) node {
	if short, ok := dataTypes[word]; ok {
		return node{name: short, kind: dataType}
	}
	if word == "decltype" { // decltype(nullptr)
		return node{name: "nullptr", kind: literal}
	}
	if word == "true" || word == "false" {
		return node{name: word, kind: literal}
	}
	if word != "" && (isDigit(word[0]) || word[0] == '-') {
		return node{name: strings.TrimRight(word, "ul"), kind: literal}
	}
	return node{name: word}
}

// dataTypes gives every library's spelling of a number type the same short name.
var dataTypes = func() map[string]string {
	table := map[string]string{}
	for short, spellings := range map[string][]string{
		"f64":    {"double"},
		"f32":    {"float"},
		"tf32":   {"tfloat32_t"},
		"f16":    {"Half", "__half", "half", "half_t", "_Float16", "__fp16"},
		"bf16":   {"BFloat16", "__nv_bfloat16", "bfloat16_t", "__hip_bfloat16", "hip_bfloat16", "__bf16"},
		"f8e4m3": {"Float8_e4m3fn", "Float8_e4m3fnuz", "__nv_fp8_e4m3", "float_e4m3_t"},
		"f8e5m2": {"Float8_e5m2", "Float8_e5m2fnuz", "__nv_fp8_e5m2", "float_e5m2_t"},
		"f4e2m1": {"__nv_fp4_e2m1", "float_e2m1_t"},
		"i64":    {"long"},
		"i32":    {"int"},
		"i16":    {"short"},
		"i8":     {"char"},
		"u64":    {"unsigned long", "unsigned long long"},
		"u32":    {"unsigned int"},
		"u16":    {"unsigned short"},
		"u8":     {"unsigned char"},
		"bool":   {"bool"},
	} {
		for _, spelling := range spellings {
			table[spelling] = short
		}
	}
	return table
}()
