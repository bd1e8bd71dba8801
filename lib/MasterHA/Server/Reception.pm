package MasterHA::Server::Reception;
use MasterHA::Class;

use MasterHA::Error          qw(error_kind);
use MasterHA::Node::Position qw(position_text);
use MasterHA::Server::Survey qw(channels_from);
use Types::Standard          qw(Str);

# One look at how much a replica's IO thread has received, taken without blocking.

has server       => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has channel_name => ( is => 'ro', isa => Str, required => 1 );
has _channel     => ( is => 'rw' );

sub BUILD ( $self, $ ) {
    $self->server->connection->start( $self->server->dialect->show_channels );
    return;
}

# { position, heartbeats } once the server has answered; until then undef.
sub poll ( $self, $timeout = 0 ) {
    my $connection = $self->server->connection;
    return undef if !$connection->is_readable($timeout);
    my $rows = eval { [ $connection->finish(0) ] };
    die $@ if !$rows && !( $self->_channel && error_kind($@) eq 'sql' );    # heartbeats are a bonus

    if ( $self->_channel ) {
        my ($row) = grep { $_->{name} eq $self->channel_name } @{ $rows // [] };
        return $self->_answer( $row ? $row->{heartbeats} : 0 );
    }
    my ($channel) = grep { $_->name eq $self->channel_name } channels_from( $self->server, $rows );
    return { position => q{}, heartbeats => 0 } if !$channel;
    $self->_channel($channel);
    my $sql = $self->server->dialect->select_heartbeats // return $self->_answer( $channel->heartbeats );
    $connection->start($sql);
    return $self->poll($timeout);
}

sub _answer ( $self, $heartbeats ) {
    my $read = $self->_channel->read;
    return { position => $read ? position_text($read) : q{}, heartbeats => $heartbeats };
}

1;
