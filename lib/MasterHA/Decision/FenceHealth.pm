package MasterHA::Decision::FenceHealth;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Decision::Finding   qw(finding);
use MasterHA::Decision::Reopening qw(how_to_reopen);

our @EXPORT_OK = qw(of_missing_fence of_fence_file);

# What the hosts say of the fence, as findings.

sub of_missing_fence ( $master, $why ) {
    return if !$master->config->fence || !defined $why;
    return finding(
        warning => 'fence_ineffective',
        $master, "the fence would not hold: $why",
        'Until that is fixed, a crash waits out 3 ping intervals, and a master that has been replaced can restart '
            . 'writable. To do without the fence, set fence=off',
        effect => 'degrades'
    );
}

# $found is the answer to check_fence. A watched master has a file by rights, and so has a former one.
sub of_fence_file ( $server, $found, $is_master ) {
    return if !$found->{present};
    my ( $file, $role ) = ( $found->{found} // $server->config->fence_option_file, $found->{role} // 'fenced' );
    return finding(
        warning => 'master_behind_fence',
        $server, 'it has restarted behind its fence, and is read-only', how_to_reopen( 'FILE', $file )
    ) if $is_master && $found->{has_restarted} && !$server->is_writable;
    return if $role eq ( $is_master ? 'armed' : 'replica' );
    return finding(
        warning => 'fence_file_present',
        $server,
        "$file is still there, so its next start is read-only" . ( $role eq 'replica' ? q{} : ' with replication off' ),
        $is_master ? 'Remove that file' : 'Run masterha_rejoin for it, or remove that file'
    );
}

1;
