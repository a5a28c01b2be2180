package main

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/braidmq/braidmq/internal/platform/release"
)

type buildInfo struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	OS      string `json:"os"`
	Arch    string `json:"arch"`
}

func thisBuild() buildInfo {
	return buildInfo{Version: release.Version(), Go: runtime.Version(), OS: runtime.GOOS, Arch: runtime.GOARCH}
}

func (b buildInfo) String() string {
	return fmt.Sprintf("braidmq %s %s %s/%s", b.Version, b.Go, b.OS, b.Arch)
}

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:     "version",
		Short:   "Print the release",
		Example: "  braidmq version\n  braidmq version --json | jq -r .version",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(cmd, thisBuild(), func(w io.Writer, b buildInfo) { fmt.Fprintln(w, b) })
		},
	})
}
