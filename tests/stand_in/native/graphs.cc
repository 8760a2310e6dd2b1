// A graph's nodes run in the order in which they were added, which is one that its edges allow.
#include "graphs.h"

#include <chrono>
#include <condition_variable>
#include <map>

#include "copies.h"
#include "entry.h"
#include "launches.h"
#include "log.h"

namespace {

struct Node;
using Graph = std::vector<Node*>;
using Commands = std::vector<Command>;

struct Node {
  int type;
  Commands commands;       // one, or those of a child graph that was cloned
  Graph* child = nullptr;  // one that was moved in, whose own nodes can be updated
  bool is_root = true;
};

// A graph as it was when instantiated, with the updates since.
struct Executable {
  std::vector<Node*> order;
  std::map<Node*, Commands> commands;

  void append(const Graph& graph) {
    for (Node* node : graph) {
      if (node->child) append(*node->child);
      order.push_back(node);
      commands[node] = node->commands;
    }
  }

  Commands all() {
    Commands joined;
    for (Node* node : order) std::ranges::copy(commands[node], std::back_inserter(joined));
    return joined;
  }
};

struct Capture {
  Graph* graph;
  bool is_spoilt = false;
};

auto& captures = immortal<std::map<Stream*, Capture>>();
auto& spoilt = immortal<std::condition_variable_any>();
std::chrono::milliseconds capture_length{0};

Commands commands_of(const CUDA_KERNEL_NODE_PARAMS* kernel) { return {kernel_command(*kernel)}; }

Commands commands_of(const CUDA_MEMCPY3D* copy) {
  if (copy->Height != 1 || copy->Depth != 1) throw Fault("only a flat copy is implemented");
  return {copy_command(copy->dstDevice, copy->srcDevice, copy->WidthInBytes)};
}

Commands commands_of(const CUDA_MEMSET_NODE_PARAMS* fill) {
  if (fill->height != 1) throw Fault("only a flat fill is implemented");
  return {fill_command(fill->dst, fill->value, fill->elementSize, fill->width)};
}

Commands commands_of(Graph* child) {
  Executable clone;
  clone.append(*child);
  return clone.all();
}

// The newer parameters of a kernel and of a fill start as the older ones do.
Commands commands_of(CUgraphNodeParams* node) {
  switch (node->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return commands_of((const CUDA_KERNEL_NODE_PARAMS*)&node->kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return commands_of(&node->memcpy.copyParams);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return commands_of((const CUDA_MEMSET_NODE_PARAMS*)&node->memset);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return commands_of((Graph*)node->graph.graph);
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return {};
    default:
      throw Fault("a node of type " + std::to_string(node->type) + " is not implemented");
  }
}

void create_graph(Graph** out) { *out = new Graph; }

template <int type, class Parameters>
void add_node(Node** out, Graph* graph, Node**, u64 edges, Parameters parameters) {
  *out = graph->emplace_back(new Node{type, commands_of(parameters), nullptr, !edges});
}

void add_empty_node(Node** out, Graph* graph, Node**, u64 edges) {
  *out = graph->emplace_back(new Node{CU_GRAPH_NODE_TYPE_EMPTY, {}, nullptr, !edges});
}

void add_any_node(Node** out, Graph* graph, Node**, void*, u64 edges, CUgraphNodeParams* node) {
  *out = graph->emplace_back(new Node{node->type, {}, nullptr, !edges});
  if (node->type == CU_GRAPH_NODE_TYPE_GRAPH &&
      node->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE) {
    (*out)->child = (Graph*)node->graph.graph;
  } else {
    (*out)->commands = commands_of(node);
  }
}

void get_nodes(Graph* graph, Node** out, u64* count) {
  *count = out ? std::min(*count, graph->size()) : graph->size();
  if (out) std::copy_n(graph->begin(), *count, out);
}

void get_roots(Graph* graph, Node** out, u64* count) {
  Graph roots = *graph;
  std::erase_if(roots, [](Node* node) { return !node->is_root; });
  get_nodes(&roots, out, count);
}

void get_node_type(Node* node, int* out) { *out = node->type; }

void instantiate(Executable** out, Graph* graph) {
  *out = new Executable;
  (*out)->append(*graph);
}

// An update may change a node's arguments, but not the graph's shape.
template <class Parameters>
void update_node(Executable* executable, Node* node, Parameters parameters) {
  Commands &old = executable->commands.at(node), updated = commands_of(parameters);
  if (!std::ranges::equal(old, updated, {}, &Command::type, &Command::type)) {
    throw CudaError{CUDA_ERROR_INVALID_VALUE};
  }
  old = updated;
}

void launch_graph(Executable* executable, Stream* handle) {
  Stream& stream = stream_of(handle);
  note("graph launch", stream.device);
  for (Command command : executable->all()) {
    command.name = "in a graph: " + command.name;
    enqueue(stream, command);
  }
}

void begin_capture_to(Stream* handle, Graph* graph) {
  Stream& stream = stream_of(handle);
  if (stream.blocking) throw Fault("the capture of a blocking stream is not implemented");
  note("capture", stream.device);
  captures[&stream] = {graph};
  stream.is_captured = true;
}

void begin_capture(Stream* stream) { begin_capture_to(stream, new Graph); }

void end_capture(Stream* stream, Graph** out) {
  if (!stream->is_captured) throw CudaError{CUDA_ERROR_ILLEGAL_STATE};
  Capture& capture = captures[stream];
  spoilt.wait_for(driver_lock, capture_length, [&] { return capture.is_spoilt; });
  *out = capture.is_spoilt ? nullptr : capture.graph;
  captures.erase(stream);
  stream->is_captured = false;
  if (!*out) throw CudaError{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
}

void get_capture_status(Stream* handle, int* out) {
  Stream& stream = stream_of(handle);
  *out = !stream.is_captured           ? CU_STREAM_CAPTURE_STATUS_NONE
         : captures[&stream].is_spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void set_capture_length(u32 milliseconds) {
  capture_length = decltype(capture_length)(milliseconds);
}

}  // namespace

Mark enqueue(Stream& stream, const Command& command) {
  if (stream.is_captured) {
    auto [graph, is_spoilt] = captures[&stream];
    if (is_spoilt) throw CudaError{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    graph->push_back(new Node{command.type, {command}, nullptr, graph->empty()});
    return nullptr;
  }
  if (!command.kind.empty()) note(command.kind, stream.device, command.bytes, command.name);
  return submit(stream, command.work);
}

void require_no_capture(int device) {
  bool is_any = false;
  for (auto& [stream, capture] : captures) {
    if (stream->device == device) is_any = capture.is_spoilt = true;
  }
  spoilt.notify_all();
  if (is_any) throw CudaError{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
}

#define EXPORT_NODE(add, update, type, Parameters)                \
  EXPORT(add, (add_node<CU_GRAPH_NODE_TYPE_##type, Parameters>)); \
  EXPORT(update, update_node<Parameters>)

EXPORT_NODE(cuGraphAddKernelNode_v2, cuGraphExecKernelNodeSetParams_v2, KERNEL,
            const CUDA_KERNEL_NODE_PARAMS*);
EXPORT_NODE(cuGraphAddMemcpyNode, cuGraphExecMemcpyNodeSetParams, MEMCPY, const CUDA_MEMCPY3D*);
EXPORT_NODE(cuGraphAddMemsetNode, cuGraphExecMemsetNodeSetParams, MEMSET,
            const CUDA_MEMSET_NODE_PARAMS*);
EXPORT_NODE(cuGraphAddChildGraphNode, cuGraphExecChildGraphNodeSetParams, GRAPH, Graph*);
EXPORT(cuGraphAddEmptyNode, add_empty_node);
EXPORT(cuGraphAddNode_v2, add_any_node);
EXPORT(cuGraphExecNodeSetParams, update_node<CUgraphNodeParams*>);
EXPORT(cuGraphKernelNodeSetAttribute, do_nothing);

EXPORT(cuGraphCreate, create_graph);
EXPORT(cuGraphGetNodes, get_nodes);
EXPORT(cuGraphGetRootNodes, get_roots);
EXPORT(cuGraphNodeGetType, get_node_type);
EXPORT(cuGraphInstantiateWithFlags, instantiate);
EXPORT(cuGraphLaunch, launch_graph);
EXPORT(cuGraphDestroy, do_nothing);
EXPORT(cudaGraphDestroy, do_nothing);
EXPORT(cuGraphExecDestroy, do_nothing);
EXPORT(cuDeviceGraphMemTrim, do_nothing);

EXPORT(cuStreamBeginCaptureToGraph, begin_capture_to);
EXPORT(cuStreamBeginCapture_v2, begin_capture);
EXPORT(cudaStreamBeginCapture, begin_capture);
EXPORT(cuStreamEndCapture, end_capture);
EXPORT(cudaStreamEndCapture, end_capture);
EXPORT(cuStreamIsCapturing, get_capture_status);
EXPORT(cudaStreamIsCapturing, get_capture_status);
EXPORT(cudaStreamGetCaptureInfo, get_capture_status);
EXPORT(cudaThreadExchangeStreamCaptureMode, do_nothing);

EXPORT(standInSetCaptureLength, set_capture_length);
