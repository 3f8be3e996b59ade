package control

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/gpuspan/gpuspan/internal/pause"
)

const pausePath = "/v1/pause"

// Pause throws the switch at all agents at an address. With an error it returns the outcomes of those that did.
func Pause(ctx context.Context, want pause.Request, address string) ([]pause.Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	return askAll(ctx, []string{address}, http.MethodPost, pausePath, request, decode[pause.Outcome])
}

func decode[T any](r *http.Response) (answer T, err error) {
	err = json.NewDecoder(r.Body).Decode(&answer)
	return answer, err
}

func (s *Server) pause(w http.ResponseWriter, r *http.Request, caller Caller) {
	var want pause.Request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&want); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	outcome, err := s.agent.Pause(caller, want)
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	_ = json.NewEncoder(w).Encode(outcome) // The caller sees a reply that is cut off.
}
