use v5.26;
use warnings;
use experimental 'signatures';

use MasterHA::Cluster::Locks;
use MasterHA::Server;
use MasterHA::Server::Channel;
use Test::More;

# The driver gives a statement in the middle of a batch 15 s, and relay logs that are never purged can take longer to delete.

package Recorder {
    use parent -norequire, 'MasterHA::Server';

    sub id ($)           { return 'server1' }
    sub is_connected ($) { return 1 }
    sub connection ($)   { return bless {}, 'Session' }
    sub Session::id ($)  { return 7 }
    sub config ($self)   { return $self }

    sub apply_stall_timeout ($) { return 1 }
    sub dialect ($)             { return MasterHA::Server::Dialect->new( version => '5.7.44' ) }
    sub rows ( $self, $sql, @ ) { return @{ ( $self->batch( [$sql] ) )[0] } }

    sub batch_into ( $self, $results, $statements, @ ) {
        push @{ $self->{sent} }, join '; ', map { /\A(\w+)/ } @$statements;
        push @$results, map { [ { answer => 1, holder => 7 } ] } @$statements;
        return;
    }
}

sub sent_with ( $bytes, $work ) {
    my ( $server, $guard ) = ( bless( {}, 'Recorder' ), MasterHA::Cluster::Locks->new );
    my $channel =
        MasterHA::Server::Channel->new( status => { Relay_Log_Space => $bytes }, flavor => 'mysql', server_id => 1 );
    $guard->lock( 0, $server );
    $server->{sent} = [];
    $work->( $server, $channel, $guard );
    return $server->{sent};
}

my $remove = sub ( $server, $channel, $ ) { $server->replication(q{})->stop_and_remove($channel) };
is_deeply sent_with( 1e6,  $remove ), ['STOP; RESET'],     'small relay logs are removed with the STOP';
is_deeply sent_with( 1e11, $remove ), [ 'STOP', 'RESET' ], 'huge ones by a statement of its own';

my $change = sub ( $server, $channel, $guard ) {
    $guard->before_deleting_relay_logs( $server, $channel,
        sub (@check) { $server->replication(q{})->change_in_batch( [], { gtid => 1 }, before => \@check ) } );
};
is_deeply sent_with( 1e6,  $change ), ['SELECT; CHANGE'],     'a CHANGE travels behind the check of the lock';
is_deeply sent_with( 1e11, $change ), [ 'SELECT', 'CHANGE' ], 'unless they are huge';

done_testing;
