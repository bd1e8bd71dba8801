package Test::Faults::Evidence;
use v5.26;
use warnings;
use experimental 'signatures';

# Saves what is needed to understand a round, before its cluster goes.

use Exporter                 qw(import);
use File::Path               qw(remove_tree);
use JSON::PP                 ();
use Test::Cluster::Util      qw(slurp spew);
use Test::Faults::Inspection qw(try_on);

our @EXPORT_OK = qw(save_evidence);

sub save_evidence ( $dir, $summary, $stage, $round ) {
    remove_tree($dir);
    spew( "$dir/summary", $summary );
    my $cluster = $stage->cluster or return;
    spew( "$dir/manager.log", $cluster->log );
    system 'cp', '-r', $cluster->workdir, "$dir/workdir";
    spew( "$dir/" . $_->name, _state_of($_) . $_->error_log ) for $cluster->servers;
    my @commands = $round ? $round->commands : $cluster->commands->@*;
    spew( "$dir/commands", join q{}, map { _record_of($_) } @commands );
    return if !$round;
    my $began_at = $round->diary->began_at;
    spew( "$dir/timeline", join q{}, map { "$_\n" } $round->diary->lines->@* );
    spew( "$dir/acknowledged", slurp( $round->clients->record ) =~ s/(\d+[.]\d+)/sprintf '%.3f', $1 - $began_at/ger );
    return;
}

sub _record_of ($process) {
    return sprintf "--- %s (exit code %s)\n%s%s\n", $process->name, $process->exit // 'pending', $process->stderr,
        $process->stdout;
}

sub _state_of ($server) {
    my $state = try_on(
        $server,
        sub ($) {
            return {
                ( map { $_ => scalar $server->$_ } qw(is_writable binlog_position gtid_executed replica_status) ),
                prepared => [ $server->rows('XA RECOVER') ],
                sessions => [
                    map {
                        join ' ',
                            map { $_ // '-' }
                            $_->@{qw(User Time State Info)}
                    } $server->rows('SHOW PROCESSLIST')
                ],
            };
        }
    );
    return JSON::PP->new->canonical->pretty->encode( $state
            // { state => !$server->is_running ? 'down' : $server->is_frozen ? 'frozen' : 'silent' } );
}

1;
