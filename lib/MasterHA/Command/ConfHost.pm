package MasterHA::Command::ConfHost;
use MasterHA::Class;
use re '/a';

use List::Util qw(any);
use MasterHA::Config::Document;
use MasterHA::Config::Editor;
use MasterHA::Config::Parameters qw(parameters);
use MasterHA::Config::Reader;
use MasterHA::Error         qw(fail);
use MasterHA::Hook::Scripts qw(mask_passwords);

extends 'MasterHA::Command';

my %ACTION = ( add => \&_add, delete => \&_delete, remove => \&_delete, show => \&_show );

sub flags ($self) {
    return { map { ( "$_=s" => undef ) } qw(command conf hostname block params) };
}

sub new_flags ($self) {
    return { 'global_conf=s' => undef };
}

sub has_log ($self) { return 0 }

sub run ($self) {
    my $action = $ACTION{ lc( $self->flag('command') // '' ) }
        // $self->usage_error('--command must be add, delete, remove or show.');
    my $path = $self->flag('conf') // $self->usage_error('--conf=FILE is required.');
    $self->$action($path);
    return 0;
}

sub _add ( $self, $path ) {
    my $hostname = $self->flag('hostname') // $self->usage_error('--hostname is required to add a server.');
    my $name     = $self->_section_name;
    my @warnings =
        MasterHA::Config::Editor->new( path => $path )->add_section( $name, [ hostname => $hostname, $self->_params ] );
    say "Wrote $name entry to $path .";
    $self->_warn( @warnings, _twin_warnings( $path, $name ) );
    return;
}

sub _delete ( $self, $path ) {
    my $name = $self->_section_name;
    $self->usage_error("[$name] is not a server's section.") if $name =~ /\Aserver\s/;
    my $editor  = MasterHA::Config::Editor->new( path => $path );
    my $removed = $editor->delete_section($name);
    if ( !defined $removed && defined( my $meant = $self->_section_meant($path) ) ) {
        ( $name, $removed ) = ( $meant, $editor->delete_section($meant) );
    }
    say defined $removed ? "Deleted $name entry from $path ." : "Entry $name not found from $path .";
    return;
}

# When no section has the name that MHA would look for. A server that is still in the file is never "not found".
sub _section_meant ( $self, $path ) {
    my ( $block, $host ) = map { $self->flag($_) } qw(block hostname);
    my $reader   = MasterHA::Config::Reader->new;
    my $sections = $reader->read_file($path);
    my @names    = sort grep { $reader->is_server_section($_) } keys %$sections;
    my $hosts_of = sub ($name) {
        map { lc } grep { defined } $sections->{$name}{values}->@{qw(hostname ip)};
    };

    my @exact =
        defined $block
        ? grep { $_ eq MasterHA::Config::Document->section_name($block) } @names
        : grep {
        /\Aserver/ && any { $_ eq lc $host }
            $hosts_of->($_)
        } @names;
    return $exact[0] if @exact == 1;

    my $wanted = _short_name( $host // $block );
    my @near   = @exact ? @exact : grep {
        any { _short_name($_) eq $wanted } $hosts_of->($_), s/\Aserver_//r
    } @names;
    return undef if !@near;
    fail( "Nothing was deleted from $path. Say which section you mean: " . join ' or ', map { "--block=$_" } @near );
}

sub _short_name ($host) {
    return $host =~ /\A[\d.]+\z/ ? $host : lc $host =~ s/[.].*//sr;
}

sub _show ( $self, $ ) {
    my $config = $self->unresolved_config;
    $self->_warn( $config->warnings );
    $self->print_json(
        {
            map {
                $_ => [ map { _settings($_) } $config->$_ ]
            } qw(servers binlog_servers)
        }
    );
    return;
}

sub _warn ( $self, @warnings ) {
    print {*STDERR} "Warning: $_\n" for @warnings;
    return;
}

sub _section_name ($self) {
    my $block = $self->flag('block');
    return $block =~ /\Aserver/ ? $block : "server$block" if defined $block;
    return 'server_' . ( $self->flag('hostname') // $self->usage_error('Give --block or --hostname.') );
}

sub _params ($self) {
    my @pairs;
    for my $item ( grep { /\S/ } split /;/, $self->flag('params') // '' ) {
        my ( $key, $value ) = $item =~ /\A\s*([^=]+?)\s*=\s*(.*?)\s*\z/s
            or $self->usage_error('--params must look like "key=value;key=value". A value cannot contain ";".');
        $self->usage_error('Give the host name as --hostname, not in --params.') if lc $key eq 'hostname';
        push @pairs, lc $key, $value;
    }
    return @pairs;
}

# The manager refuses a config that lists a server twice.
sub _twin_warnings ( $path, $name ) {
    my $sections = MasterHA::Config::Reader->new->read_file($path);
    my $port     = ( delete $sections->{'server default'} // {} )->{values}{port} // 3306;
    my %address  = map { $_->{name} => ( $_->{values}{hostname} // '' ) . ':' . ( $_->{values}{port} // $port ) }
        values %$sections;
    return map { "[$_] is $address{$name} too, and the manager will refuse that. Delete one of the two." }
        grep { /\Aserver/ && $_ ne $name && $address{$_} eq $address{$name} } sort keys %address;
}

sub _settings ($server) {
    my %settings = ( section => $server->section );
    for my $parameter ( parameters() ) {
        my ( $name, $type ) = $parameter->@{qw(name type)};
        my $value = $server->$name;
        $settings{$name} =
              !length $value                                ? $value
            : $type eq 'secret'                             ? 'xxx'
            : $type eq 'command'                            ? mask_passwords($value)
            : $type =~ /\A(?:boolean|port|count|seconds)\z/ ? 0 + $value
            :                                                 "$value";
    }
    return \%settings;
}

1;
