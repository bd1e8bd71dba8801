package MasterHA::Host::Address;
use MasterHA::Class;

use Types::Standard qw(Int Maybe Num Str);

# How to log in to a host that is in no config file. It stands in for a server's config in a Host.
has [qw(ssh_host ssh_user)]               => ( is => 'ro',   isa => Str, required => 1 );
has [qw(ssh_ip ssh_options node_command)] => ( is => 'ro',   isa => Maybe [Str] );
has ssh_port                              => ( is => 'ro',   isa => Int, default => 22 );
has ssh_connection_timeout                => ( is => 'ro',   isa => Num, default => 5 );
has label                                 => ( is => 'lazy', isa => Str );

sub _build_label ($self) {
    return $self->ssh_host;
}

1;
