// testclient SOCKET METHOD makes one CSI call for the tests. It reads the request as JSON, and
// prints {"reply": ...} or {"code": ..., "message": ...}.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func findMethod(name string) protoreflect.MethodDescriptor {
	services := csi.File_csi_proto.Services()
	for i := range services.Len() {
		if method := services.Get(i).Methods().ByName(protoreflect.Name(name)); method != nil {
			return method
		}
	}
	log.Fatalf("CSI has no method %s", name)
	return nil
}

func main() {
	method := findMethod(os.Args[2])
	request, reply := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	text, err := io.ReadAll(os.Stdin)
	check(err)
	check(protojson.Unmarshal(text, request))

	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection, err := grpc.NewClient("unix://"+os.Args[1], plain)
	check(err)
	route := "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
	outcome := map[string]any{}
	if err := connection.Invoke(context.Background(), route, request, reply); err != nil {
		failure := status.Convert(err)
		outcome["code"], outcome["message"] = failure.Code().String(), failure.Message()
	} else {
		text, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(reply)
		check(err)
		outcome["reply"] = json.RawMessage(text)
	}
	check(json.NewEncoder(os.Stdout).Encode(outcome))
}
