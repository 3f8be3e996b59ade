package kernelname

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpuspan/gpuspan/internal/text"
)

var (
	// launchers are kernels that only run their template argument, which is then the better name.
	launchers = phrasesOf(`^kernel$ ^kernel2$ ^device_kernel* ^kentry$ ^kernel_agent$ ^enable_sm* ^enable_3x_kernel`)
	// launcherScopes are the libraries that have launchers.
	launcherScopes = phrasesOf(`cutlass ck_tile thrust`)
	// quietScopes are namespaces that say nothing of a kernel, or that change with a library's version.
	quietScopes = phrasesOf(`^at$ ^native$ ^c10$ ^cuda$ ^std$ ^impl$ ^internal ^ops$ ^kernel$ ^kernels$ ^device$ detail$
		^engines_precompiled$ ^tensor_operation$ ^v ns$`)
	// adapters are template arguments that only pass on their own.
	adapters = phrasesOf(`^gpu_kernel_impl_nocast$ ^gpu_index_kernel$ ^func_wrapper_t$ ^c$ ^integral_constant$ ^constant$`)
	// plumbing is template arguments that follow from the others.
	plumbing = phrasesOf(`^trivial_offset_calculator$ without_cast$ ^store_with_cast$ tensor_list_metadata$
		tensor_list_scalar_list_metadata$`)
	// filler is template arguments that tell kernels apart, but not what they do.
	filler = phrasesOf(`traits params policy shape layout tuple sequence array iterator calculator major pass_through void
		null_type ^gpu_kernel_impl$ ^reduce_op$ ^unary_functor$ ^a_unary_functor$ ^b_unary_functor$ ^binary_functor$
		scatter_gather_internal default_config mem_bound_scaling threadblock thread_map tile_state ^collective tensor_strided scheduler ^sm arch cutlass ^c10$ ^at$ ^native$`)
)

// unwrap returns the kernel that does the work, without the namespaces and arguments that say nothing.
func unwrap(kernel node) node {
	if launcherScopes.match(words(kernel.scopes...)) {
		for launchers.match(words(kernel.name)) {
			inner := slices.IndexFunc(kernel.args, func(arg node) bool { return arg.kind == named })
			if inner < 0 {
				break
			}
			kernel = kernel.args[inner]
		}
	}
	kernel.scopes = slices.DeleteFunc(kernel.scopes, func(scope string) bool { return quietScopes.match(words(scope)) })
	kernel.args = simplify(kernel.args)
	if kernel.name == "multi_tensor_apply_kernel" {
		// After the functors come the types of their scalars, which are not the type of the data.
		kernel.args = slices.DeleteFunc(kernel.args, func(arg node) bool { return arg.kind == dataType })
	}
	return kernel
}

// simplify drops from a list of arguments what does not tell kernels apart.
func simplify(args []node) []node {
	var kept []node
	for _, arg := range args {
		arg.scopes = nil
		if arg.kind != named {
			kept = append(kept, arg)
			continue
		}
		name := words(arg.name)
		if plumbing.match(name) || name == " array " && len(arg.args) > 0 && arg.args[0].name == "i8" {
			continue
		}
		arg.args = simplify(arg.args)
		if adapters.match(name) && len(arg.args) > 0 {
			kept = append(kept, arg.args[len(arg.args)-1])
			continue
		}
		// A lambda's parameters show the data type, unless its function's template arguments already do.
		arg.params = slices.DeleteFunc(arg.params, func(param node) bool { return len(arg.args) > 0 || param.kind != dataType })
		arg.params = simplify(arg.params)
		kept = append(kept, arg)
	}
	return mergeDataTypes(kept)
}

// mergeDataTypes names the data type once, in a list that has only one.
func mergeDataTypes(args []node) []node {
	isDataType := func(arg node) bool { return arg.kind == dataType }
	first := slices.IndexFunc(args, isDataType)
	if first < 0 || slices.ContainsFunc(args, func(arg node) bool { return isDataType(arg) && arg.name != args[first].name }) {
		return args
	}
	return args[:first+1+len(slices.DeleteFunc(args[first+1:], isDataType))]
}

func (n node) qualifiedName() string {
	return strings.Join(append(slices.Clip(n.scopes), n.name), "::")
}

func (n node) String() string {
	var b strings.Builder
	n.print(&b)
	return b.String()
}

func (n node) print(b *strings.Builder) {
	list := func(open string, items []node, closer string) {
		for _, item := range items {
			b.WriteString(open)
			item.print(b)
			open = ", "
		}
		if len(items) > 0 {
			b.WriteString(closer)
		}
	}
	b.WriteString(n.qualifiedName())
	list("<", n.args, ">")
	list("(", n.params, ")")
	if n.lambda > 1 {
		b.WriteString("#" + strconv.Itoa(n.lambda))
	}
}

// walk visits the arguments of n and theirs, in the order in which they are written.
func (n node) walk(visit func(arg node, depth int)) {
	var descend func(node, int)
	descend = func(n node, depth int) {
		for _, arg := range slices.Concat(n.args, n.params) {
			visit(arg, depth)
			descend(arg, depth+1)
		}
	}
	descend(n, 0)
}

// What a summary shows, at most.
const (
	summaryDataTypes = 2
	summaryNumbers   = 4
	// summaryDepth is how far down functors and sizes are looked for.
	summaryDepth = 3
	// shortestFunctor is the least room in which a cut functor still says something.
	shortestFunctor = 16
)

// summarize names a kernel whose arguments do not all fit. In order of importance it keeps the data type, the functors,
// a second data type and the first sizes. The tag stands for the rest.
func summarize(kernel node, tag string) string {
	var functors, types, numbers []string
	kernel.walk(func(arg node, depth int) {
		switch {
		case arg.kind == dataType:
			types = append(types, arg.name)
		case depth > summaryDepth:
		case arg.kind == literal && isDigit(arg.name[0]):
			numbers = append(numbers, arg.name)
		case arg.kind == named && len(functors) < MaxLength && !slices.Contains(functors, arg.name) &&
			!filler.match(words(arg.name)):
			functors = append(functors, arg.name)
		}
	})
	types = mainDataTypes(types)
	if len(types) == 0 {
		types = []string{""}
	}

	tag = "~" + tag
	room := MaxLength - len(tag) - len(types[0]) - len("<>")
	head := cut(kernel.qualifiedName(), room)
	if len(kernel.qualifiedName()) > room {
		head = cut(kernel.name, room)
	}
	room -= len(head)
	take := func(items []string) (taken []string) {
		for _, item := range items {
			if item = cut(item, MaxLength); len(item)+len(", ") > room {
				break
			}
			room -= len(item) + len(", ")
			taken = append(taken, item)
		}
		return taken
	}
	if len(functors) > 0 && room >= shortestFunctor {
		functors[0] = cut(functors[0], room-len(", "))
	}
	shown := slices.Concat(take(functors), types[:1], take(types[1:]), take(numbers[:min(len(numbers), summaryNumbers)]))
	if shown = slices.DeleteFunc(shown, func(item string) bool { return item == "" }); len(shown) == 0 {
		return head + tag
	}
	return head + "<" + strings.Join(shown, ", ") + ">" + tag
}

// mainDataTypes picks the first few distinct types. Beside floating-point types, integers are indices.
func mainDataTypes(types []string) []string {
	isInteger := func(name string) bool { return name == "i32" || name == "u32" || name == "i64" || name == "u64" }
	hasFloat := slices.ContainsFunc(types, func(name string) bool { return strings.Contains(name, "f") })
	var main []string
	for _, name := range types {
		if len(main) < summaryDataTypes && !slices.Contains(main, name) && (!hasFloat || !isInteger(name)) {
			main = append(main, name)
		}
	}
	return main
}

// cut makes s printable, and shortens it to at most limit bytes, at the end of a word if one is near.
func cut(s string, limit int) string {
	if s = text.Printable(s[:min(len(s), 2*MaxLength)]); len(s) <= limit {
		return s
	}
	if end := strings.LastIndexByte(s[:limit+1], '_'); end > limit*3/4 {
		return s[:end]
	}
	return strings.ToValidUTF8(s[:limit], "")
}
