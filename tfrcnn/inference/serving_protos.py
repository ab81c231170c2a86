"""The fields of TF Serving's messages that the gRPC client uses.

They are declared here because `tensorflow-serving-api` imports TensorFlow. A map is declared as
its wire format, a repeated entry with a key and a value.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

DT_FLOAT, DT_STRING = 1, 7

_DECLARATIONS = """
name: "serving.proto" syntax: "proto3"
message_type { name: "Int64" field { name: "value" number: 1 type: TYPE_INT64 } }
message_type { name: "ModelSpec"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type_name: "Int64" }
  field { name: "signature_name" number: 3 type: TYPE_STRING }
  field { name: "version_label" number: 4 type: TYPE_STRING } }

message_type { name: "Shape"
  field { name: "dim" number: 2 type_name: "Int64" label: LABEL_REPEATED } }
message_type { name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "tensor_shape" number: 2 type_name: "Shape" }
  field { name: "tensor_content" number: 4 type: TYPE_BYTES }
  field { name: "float_val" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "string_val" number: 8 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "TensorEntry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Tensor" } }
message_type { name: "PredictRequest"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "inputs" number: 2 type_name: "TensorEntry" label: LABEL_REPEATED } }
message_type { name: "PredictResponse"
  field { name: "outputs" number: 1 type_name: "TensorEntry" label: LABEL_REPEATED } }

message_type { name: "TensorInfoEntry" field { name: "key" number: 1 type: TYPE_STRING } }
message_type { name: "Signature"
  field { name: "inputs" number: 1 type_name: "TensorInfoEntry" label: LABEL_REPEATED }
  field { name: "outputs" number: 2 type_name: "TensorInfoEntry" label: LABEL_REPEATED } }
message_type { name: "SignatureEntry" field { name: "value" number: 2 type_name: "Signature" } }
message_type { name: "SignatureMap"
  field { name: "signature_def" number: 1 type_name: "SignatureEntry" label: LABEL_REPEATED } }
message_type { name: "Any" field { name: "value" number: 2 type_name: "SignatureMap" } }
message_type { name: "MetadataEntry" field { name: "value" number: 2 type_name: "Any" } }
message_type { name: "MetadataRequest"
  field { name: "model_spec" number: 1 type_name: "ModelSpec" }
  field { name: "metadata_field" number: 2 type: TYPE_STRING label: LABEL_REPEATED } }
message_type { name: "MetadataResponse"
  field { name: "metadata" number: 2 type_name: "MetadataEntry" label: LABEL_REPEATED } }
"""

_FILE = descriptor_pool.DescriptorPool().AddSerializedFile(
    text_format.Parse(_DECLARATIONS, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)


def _get_message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_FILE.message_types_by_name[name])


PredictRequest = _get_message_class("PredictRequest")
PredictResponse = _get_message_class("PredictResponse")
MetadataRequest = _get_message_class("MetadataRequest")
MetadataResponse = _get_message_class("MetadataResponse")
