package MasterHA::Server::Vitals;
use MasterHA::Class;

use MasterHA::Node::Clock qw(now);
use MasterHA::Server::ConnectedReplicas;
use MasterHA::Server::SemiSync;
use Types::Standard qw(ArrayRef Bool HashRef Num);

# One look at a master's replicas, semi-sync and binlog, taken without blocking: the binlog's position is not to be
# had while a commit is stuck in it. The position comes last, so that it bounds all that the answers before it imply.

has server                             => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has [qw(with_replicas with_semi_sync)] => ( is => 'ro', isa => Bool, required => 1 );
has started_at                         => ( is => 'ro', isa => Num,  default  => sub { now() } );

has _questions => ( is => 'lazy', isa => ArrayRef );
has _rows => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub BUILD ( $self, $ ) {
    $self->server->connection->start_routine( $self->_questions->[0][1] );
    return;
}

# { connected, settings, semi_sync, position, gtids } once the server has answered; until then undef.
sub poll ( $self, $timeout = 0 ) {
    my ( $connection, $questions ) = ( $self->server->connection, $self->_questions );
    while ( $connection->is_readable($timeout) ) {
        $self->_rows->{ shift(@$questions)->[0] } = [ $connection->finish(0) ];
        return $self->_answer if !@$questions;
        $connection->start_routine( $questions->[0][1] );
    }
    return undef;
}

sub _build__questions ($self) {
    my $dialect = $self->server->dialect;
    return [
        $self->with_replicas  ? [ replicas  => $dialect->show_replicas ]                    : (),
        $self->with_semi_sync ? [ settings  => MasterHA::Server::SemiSync->SHOW_SETTINGS ]  : (),
        $self->with_semi_sync ? [ semi_sync => MasterHA::Server::SemiSync->SHOW_STATUS ]    : (),
        $dialect->is_mariadb  ? [ gtids     => 'SELECT @@GLOBAL.gtid_binlog_pos AS gtids' ] : (),
        [ binlog => $dialect->show_binlog_status ],
    ];
}

sub _answer ($self) {
    my ( $replicas, $settings, $semi_sync, $gtids, $binlog ) =
        @{ $self->_rows }{qw(replicas settings semi_sync gtids binlog)};
    my $status = $binlog->[0];
    return {
        connected => $replicas  && [ sort keys %{ MasterHA::Server::ConnectedReplicas->hosts_in($replicas) } ],
        settings  => $settings  && MasterHA::Server::SemiSync->settings_from($settings),
        semi_sync => $semi_sync && MasterHA::Server::SemiSync->status_in($semi_sync),
        position  => $status    && { file => $status->{File}, pos => 0 + $status->{Position} },
        gtids     => ( ( $gtids ? $gtids->[0]{gtids} : $status && $status->{Executed_Gtid_Set} ) // q{} ) =~ s/\s//gr,
    };
}

1;
