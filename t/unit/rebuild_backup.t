use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(node/lib t/lib);
use Test::More;

use MasterHA::Node::Rebuild::Backup qw(find_tools receive_backup);
use Test::Files                     qw(read_file scratch write_file);

sub Upload::read_data ($self) { return shift @$self }
sub Upload::progress  ($self) { return }

my $tools = eval { find_tools(undef) } // ( $ENV{CI} ? BAIL_OUT($@) : plan skip_all => $@ );
my ( $donor, $copy ) = map { scratch($_) } qw(donor copy);
mkdir or die "$_: $!" for $donor, $copy;
write_file( 'donor/table', 'rows' );
open my $packer, '-|', $tools->{unpack}, '-c', '-C', $donor, 'table' or die "mbstream: $!";
my $stream = do { local $/ = undef; <$packer> };
close $packer or die "mbstream: $?";

ok receive_backup( $tools, $copy, bless [$stream], 'Upload' ), 'a stream is unpacked';
is read_file("$copy/table"), 'rows', 'whole';
like eval { receive_backup( $tools, $copy, bless [$stream], 'Upload' ) } // $@, qr/\Ambstream .*File exists/,
    'a file that cannot be created fails the copy, whatever the exit code of mbstream';

done_testing;
