package MasterHA::Cluster::Discovery::Address;
use MasterHA::Class;

use MasterHA::Server;
use MasterHA::Server::Survey qw(take_snapshots);
use Types::Standard          qw(HashRef Maybe Str);

# One address and port that somebody has named, and what answers there.

has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id ip port label)] );

has server => (
    is      => 'lazy',
    isa     => 'MasterHA::Server',
    builder => sub ($self) { MasterHA::Server->new( config => $self->config ) }
);
has snapshot => (
    is      => 'lazy',
    isa     => 'MasterHA::Server::Snapshot',
    builder => sub ($self) { ( take_snapshots( $self->server ) )[0] },
    handles => [qw(is_alive server_id)]
);

# By who has named it so: user, report (the server itself), channel or thread.
has names => ( is => 'ro', isa => HashRef [Str], default => sub { {} } );

has [qw(own_hostname report_host)] => ( is => 'lazy', isa => Maybe [Str] );

sub _build_own_hostname ($self) { return $self->server->value('@@GLOBAL.hostname') }
sub _build_report_host  ($self) { return $self->server->value('@@GLOBAL.report_host') }

# The same for one server under any address. Two may share a server_id by mistake.
sub identity ($self) {
    return join "\0", $self->own_hostname,
        map { $self->snapshot->variable($_) // q{} } qw(server_id server_uuid port datadir start_mark);
}

sub channels ($self) {
    return grep { $_->is_in_use } @{ $self->snapshot->channels };
}

sub follows ( $self, $source ) {
    return !!grep { ( $_->source_server_id // -1 ) == $source->server_id } $self->channels;
}

1;
