package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE...",
		Short: "Check backup files, and say what they hold",
		Long: `Read backup files to their ends, and print a line about each. It fails if one is
damaged, or does not follow the one before it. No database is needed.`,
		Example: "  perkv verify full.bak monday.bak tuesday.bak",
		Args:    files(1, -1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		return verifyFiles(cmd, names, func(name string, info perkv.BackupInfo) error {
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), backupJSON(info).With("file", []byte(name)))
			}
			kind := "full"
			if info.Since != 0 {
				kind = "incremental"
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\t%s\t%s\n", text.Field([]byte(name)), kind, describeBackup(info))
			return err
		})
	}
	return cmd
}

func verifyFile(cmd *cobra.Command, name string) (info perkv.BackupInfo, err error) {
	err = verifyFiles(cmd, []string{name}, func(_ string, found perkv.BackupInfo) error {
		info = found
		return nil
	})
	return info, err
}

// verifyFiles gives report each file that is intact, and follows the one before it.
func verifyFiles(cmd *cobra.Command, names []string, report func(name string, info perkv.BackupInfo) error) error {
	return readFiles(cmd, "Verifying", names, func(files []io.Reader, p *progress) error {
		var earlier perkv.BackupInfo
		for i, file := range files {
			info, err := perkv.VerifyBackup(cmd.Context(), file)
			if err == nil && i > 0 {
				err = info.Follows(earlier)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", fileName(names[i]), err)
			}
			if err := p.aside(func() error { return report(fileName(names[i]), info) }); err != nil {
				return err
			}
			earlier = info
		}
		return nil
	})
}
