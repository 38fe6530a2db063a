// The driver's calls for graphs, of which only chains are emulated.
#include "cuda_emulator/state.h"

namespace lamina::gpu::cuda {

struct OpaqueGraphNode {
  std::size_t index;
  emulator::Work work;
};

struct OpaqueGraphDraft {
  std::deque<OpaqueGraphNode> nodes;
};

struct OpaqueGraphHandle {
  std::vector<emulator::Work> works;
};

}  // namespace lamina::gpu::cuda

namespace emulator {
namespace {

Status append(GraphNode* node, GraphDraft draft, const GraphNode* awaited, std::size_t count,
              Work work) {
  if (draft->nodes.empty() ? count != 0 : count != 1 || *awaited != &draft->nodes.back()) {
    report("a node of a graph does not wait for the one before it");
  }
  if (!work) {
    return kInvalidValue;
  }
  *node = &draft->nodes.emplace_back(OpaqueGraphNode{draft->nodes.size(), std::move(work)});
  return kSuccess;
}

}  // namespace

Status cuGraphCreate(GraphDraft* draft, unsigned /*flags*/) {
  *draft = make_handle(OpaqueGraphDraft());
  return kSuccess;
}

Status cuGraphDestroy(GraphDraft draft) {
  return destroy_handle(draft);
}

Status cuGraphAddKernelNode_v2(GraphNode* node, GraphDraft draft, const GraphNode* awaited,
                               std::size_t count, const KernelNode* kernel) {
  return in_context([&] { return append(node, draft, awaited, count, kernel_work(*kernel)); });
}

Status cuGraphAddMemcpyNode(GraphNode* node, GraphDraft draft, const GraphNode* awaited,
                            std::size_t count, const CopyNode* copy, Context context) {
  const bool is_upload = copy->from.memory_type == kHostMemory;
  const CopyNode::End& host = is_upload ? copy->from : copy->to;
  const CopyNode::End& device = is_upload ? copy->to : copy->from;
  if (host.memory_type != kHostMemory || device.memory_type != kDeviceMemory ||
      copy->height * copy->depth != 1 || context != current_context()) {
    return kInvalidValue;
  }
  return in_context([&] {
    return append(node, draft, awaited, count,
                  copy_work(is_upload, host.host, device.device, copy->bytes));
  });
}

Status cuGraphInstantiateWithFlags(GraphHandle* graph, GraphDraft draft,
                                   unsigned long long /*flags*/) {
  return in_context([&] {
    *graph = make_handle(OpaqueGraphHandle());
    for (const OpaqueGraphNode& node : draft->nodes) {
      (*graph)->works.push_back(node.work);
    }
    return kSuccess;
  });
}

Status cuGraphExecKernelNodeSetParams_v2(GraphHandle graph, GraphNode node,
                                         const KernelNode* kernel) {
  return in_context([&] {
    Work& work = graph->works.at(node->index) = kernel_work(*kernel);
    return work ? kSuccess : kInvalidValue;
  });
}

Status cuGraphUpload(GraphHandle /*graph*/, Stream stream) {
  return in_context([&] { return enqueue(stream, [] {}); });
}

Status cuGraphLaunch(GraphHandle graph, Stream stream) {
  return in_context([&] {
    return enqueue(stream, [works = graph->works] {
      for (const Work& work : works) {
        work();
      }
    });
  });
}

Status cuGraphExecDestroy(GraphHandle graph) {
  return destroy_handle(graph);
}

}  // namespace emulator
